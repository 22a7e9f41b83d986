"""`python -m napari_fewshot`, which is how `torchrun` starts the command."""

from napari_fewshot.cli import main

if __name__ == "__main__":
    main()
