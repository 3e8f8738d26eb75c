"""The table of the collections of photographs: their domains, and the classes that these share."""

from collections.abc import Mapping
from functools import partial

from data_scripts import photo_repositories as repositories
from data_scripts.collection_folders import Collection
from data_scripts.photo_labels import ByPath, smear_cells, solar_cells, white_cells

# Each of our classes, with its folders in EuroSAT and in RSSCN7.
_LAND = {
    "field": ("AnnualCrop", "bField"),
    "forest": ("Forest", "eForest"),
    "grass": ("Pasture", "aGrass"),
    "industrial": ("Industrial", "cIndustry"),
    "residential": ("Residential", "fResident"),
    "water": ("River SeaLake", "dRiverLake"),
}
# Each of our classes, with its folders in the German and in the Belgian data.
_SIGNS = {
    "ahead_only": ("vorgeschrieben_geradeaus", "00034"),
    "bend_left": ("scharfe_kurve_links", "00003"),
    "bend_right": ("scharfe_kurve_rechts", "00004"),
    "children": ("achtung_kinder", "00007"),
    "cyclists": ("achtung_fahrrad", "00008"),
    "danger": ("gefahrenstelle", "00013"),
    "double_bend": ("s_kurve_links", "00005"),
    "give_way": ("vorfahrt_gewaehren", "00019"),
    "narrows_right": ("verengte_fahrbahn", "00016"),
    "no_entry": ("verbot_der_einfahrt", "00022"),
    "no_lorries": ("lkw_verboten", "00025"),
    "no_overtaking": ("ueberholverbot", "00031"),
    "no_vehicles": ("durchfahrt_verboten", "00028"),
    "priority_next_junction": ("einmalige_vorfahrt", "00017"),
    "priority_road": ("vorfahrsstrasse", "00061"),
    "road_works": ("baustelle", "00010"),
    "roundabout": ("kreisverkehr", "00037"),
    "slippery": ("rutschgefahr", "00002"),
    "speed_limit": ("20_kmh 30_kmh 50_kmh 60_kmh 70_kmh 80_kmh 100_kmh 120_kmh", "00032"),
    "stop": ("stopp", "00021"),
    "uneven_road": ("unebene_fahrbahn", "00000"),
}
_UCLM_FINDINGS = {"benign": "benign", "malign": "malignant", "normal": "normal"}


def _by_folder(classes: Mapping[str, tuple[str, str]], column: int) -> dict[str, str]:
    return {folder: label for label, row in classes.items() for folder in row[column].split()}


PHOTOS = {
    "pacs": Collection(
        {
            style: ByPath(repositories.PACS, rf"PACS/{style}/(\w+)/")
            for style in ("art_painting", "cartoon", "photo", "sketch")
        },
        most=1500,
        quality=90,
    ),
    "aerial": Collection(
        {
            "eurosat": ByPath(repositories.EUROSAT, r"data/EuroSAT_RGB/(\w+)/", _by_folder(_LAND, 0)),
            "rsscn7": ByPath(repositories.RSSCN7, r"(\w+)/", _by_folder(_LAND, 1)),
        },
        most=200,
        by_class=True,
    ),
    "blood_cells": Collection(
        {"tecom": partial(white_cells, 1), "cellavision": partial(white_cells, 2), "bccd": smear_cells},
        # The recorded runs have the one picture that tecom repeats.
        distinct=False,
    ),
    "traffic_signs": Collection(
        {
            "germany": ByPath(repositories.GTSRB, r".*/Images/(\w+)/", _by_folder(_SIGNS, 0)),
            "belgium": ByPath(repositories.BELGIUM_TSC, r"testing_raw/(\d+)/", _by_folder(_SIGNS, 1)),
        }
    ),
    "solar_cells": Collection({wafer: partial(solar_cells, wafer) for wafer in ("mono", "poly")}),
    "breast_ultrasound": Collection(
        {
            "busi": ByPath(repositories.BUSI, r"data/(\w+)/"),
            # Four of CHVI's files have the pixels of CHCO's, in other bytes.
            "uclm": ByPath(
                repositories.BUS_UCLM, r".*_separated/(\w+)/(?!CHVI_0(?:05|08|09|13))", _UCLM_FINDINGS
            ),
        }
    ),
    "hand_signs": Collection(
        {
            "ankara": ByPath(repositories.ANKARA, r"Dataset/(\d)/"),
            # The five pictures hand2_4_dif show a 5.
            "massey": ByPath(repositories.MASSEY, r"asl_dataset/(\d)/(?!hand2_4_dif)"),
        }
    ),
    # A path is like 052.crab-101/052a_0001.jpg, with "a" for art and "p" for a photograph.
    "photo_art": Collection(
        {
            style: ByPath(repositories.PHOTO_ART, rf"\d+\.([a-z-]+)(?:-101)?/\d+{style[0]}_")
            for style in ("art", "photo")
        }
    ),
}
