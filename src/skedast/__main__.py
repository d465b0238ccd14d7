from skedast.cli.main import main

main()
