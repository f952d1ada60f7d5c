from graphnet.cli import main

main()
