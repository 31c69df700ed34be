from popetl.cli import main

main()
