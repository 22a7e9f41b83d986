"""The napari panel. No other package imports napari or Qt."""
