from tests.crash.soak import main

main()
