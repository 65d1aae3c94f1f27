from rulemeld.cli.main import main

main()
