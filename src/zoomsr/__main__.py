from zoomsr.cli import main

main()
