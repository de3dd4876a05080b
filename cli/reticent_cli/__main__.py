from reticent_cli.main import main

main()
