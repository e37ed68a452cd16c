"""`python -m mmr_dist` is `mmr`."""

from mmr_dist.cli.main import main

if __name__ == "__main__":
    main()
