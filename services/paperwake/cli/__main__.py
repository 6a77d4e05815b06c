from paperwake.cli.main import main

main()
