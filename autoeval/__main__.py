from autoeval.cli import main

main()
