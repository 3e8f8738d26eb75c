"""The repositories that hold the collections of photographs."""

from data_scripts.repositories import Repository

PACS = Repository(
    "MachineLearning2020/Homework3-PACS",
    "d586a6cf3db84896fb6cc465c7bf51bdaf6d65d8",
    r"PACS/\w+/\w+/[\w-]+\.(jpg|png)",
    "6a3e8284d17f09285dfb7e86f9d9cbcf629a0bdf90413e226957a3bba5f89a9a",
)
EUROSAT = Repository(
    "wongyufei1/AAI3001_EuroSAT",
    "ec3907fd9a75989f217ca05b16e94346aba54b50",
    r"data/EuroSAT_RGB/\w+/\w+\.jpg",
    "122fbebbca06f0f82d8da6f910b3d13d96071fa6217eef17629dda5ad98f3101",
)
RSSCN7 = Repository(
    "palewithout/RSSCN7",
    "6d77849df87d242b323184ab096e44dd63730c7e",
    r"\w+/\w+\.jpg",
    "689f6f64963f9b45df4d651463454f6497b8f5d948638da832cd371b64e2354a",
)
WHITE_CELLS = Repository(
    "zxaoyou/segmentation_WBC",
    "fa9c01622f52bccb9aeb8a6f2628f564e377767d",
    r"Class Labels of Dataset \d\.csv|Dataset \d/\d+\.bmp",
    "5e63ff9e17db6a737992abe9a4f1200ccb478632695980c1f824c44784c90978",
)
BCCD = Repository(
    "Shenggan/BCCD_Dataset",
    "d272fb14cdff6e473fafeeeba32aba5f560e9e43",
    r"test\.csv|BCCD/JPEGImages/\w+\.jpg",
    "fa592bad88158772f10982f39885f7fac918c82663328c25e5b6102efab5f31e",
)
BCCD_TYPES = Repository(
    "dhruvp/wbc-classification",
    "0b22eb2084b1004d464fb5ab87adc85ab94b2079",
    r"labels\.csv",
    "ef8779fddb3b91ef2ee839d8a5ef1f3279c1a09f5b1ff3007f3ac7fb249560f9",
)
GTSRB = Repository(
    "Zascosium/XAI",
    "8c77a7e1d13d57fc713e13afe37b1227a5e29946",
    r"GTSRB/Final_Training/Images/\w+/\w+\.ppm",
    "ba2683989d2d036a2a1688cb2587c7c470f253be0ffde138216929d94fa74526",
)
BELGIUM_TSC = Repository(
    "s3908818/the_village_idiots",
    "ff689e8df3a276865c79429b983da9ad101f4da2",
    r"testing_raw/\d+/\w+\.ppm",
    "3e05bd16809bcb4d636a0de2442f00e7983752d11e07f5eaf5d854046536e329",
)
ELPV = Repository(
    "zae-bayern/elpv-dataset",
    "411fd729dad19511883306aa85e52f1962cba581",
    r"src/elpv_dataset/data/(labels\.csv|images/\w+\.png)",
    "b43fae9d4222e15f8cf2c74e7a617b0f3d89acf21534bd68ec37ff49a3d3605f",
)
BUSI = Repository(
    "yirutsai/Breast-ultrasound-dataset",
    "6c0fac85e26c5bf76d9c134e3d5bbfbe36dfe405",
    r"data/\w+/images/\w+ \(\d+\)\.png",
    "25baebfe93e75035542f5e027c089612851ffe90a46292f6a4e8464ca36ed8b4",
)
BUS_UCLM = Repository(
    "Knightrider16/Mask_R-CNN_BUS-UCLM",
    "10b89beff51e2e086fa71d7861661e4fd1dd0cff",
    r"BUS_UCLM/bus_uclm_separated/\w+/\w+\.png",
    "cef91e8fb2b8f20bdf99303ce075143ca307a24ecf3a418ac0d9a1cb16286945",
)
ANKARA = Repository(
    "ardamavi/Sign-Language-Digits-Dataset",
    "4b09433ef9d5c60602e8805bb54b8aa2428527f8",
    r"Dataset/\d/\w+\.JPG",
    "dcb2ae4be3d7735fcdd5afd3ac662c8515803a0ab9c5acce989eb085802de6d1",
)
MASSEY = Repository(
    "snrao310/ASL-Finger-Spelling-Recognition",
    "5d1f82ac72676f8901ff1aeca8d85a5a06f0d6ae",
    r"asl_dataset/\d/\w+\.jpeg",
    "692b3d9624af196e1bdd7bbc7ae9a67a4d684d75b4febafdce1e4320f8127667",
)
PHOTO_ART = Repository(
    "BathVisArtData/PhotoArt50",
    "c5f6bc1736607862290b5e2b3cc7522e20d0499f",
    r"\d+\.[\w-]+/\w+\.jpg",
    "c2951e7f484306b0c72944fa9f3cfccc57b6905db0d94d8bff03ad6012724d7c",
)
