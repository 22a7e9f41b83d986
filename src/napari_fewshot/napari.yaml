name: napari-fewshot
display_name: Few-shot segmentation
categories: [Annotation, Segmentation]
contributions:
  commands:
    - id: napari-fewshot.panel
      title: Open the few-shot segmentation panel
      python_name: napari_fewshot.gui.panel:Panel
    - id: napari-fewshot.painted_cells
      title: Open a generated stack with a painted support
      python_name: napari_fewshot.gui.samples:painted_cells
    - id: napari-fewshot.stained_tissue
      title: Open a picture of stained tissue
      python_name: napari_fewshot.gui.samples:stained_tissue
    - id: napari-fewshot.phantom_pair
      title: Open two generated MR scans, one with contours
      python_name: napari_fewshot.gui.samples:phantom_pair
    - id: napari-fewshot.get_reader
      title: Read a medical file
      python_name: napari_fewshot.gui.scans:get_reader
    - id: napari-fewshot.get_picture_reader
      title: Read OME-Zarr, CZI, ND2 or LIF
      python_name: napari_fewshot.gui.opening:get_reader
    - id: napari-fewshot.write_layer
      title: Write a medical file
      python_name: napari_fewshot.gui.scans:write_layer
  readers:
    - command: napari-fewshot.get_reader
      filename_patterns: ["*.nii", "*.nii.gz", "*.nrrd", "*.mha", "*.mhd", "*.dcm", "*.ima"]
      accepts_directories: true
    - command: napari-fewshot.get_picture_reader
      filename_patterns: ["*.zarr", "*.czi", "*.nd2", "*.lif"]
      accepts_directories: true
  writers:
    - command: napari-fewshot.write_layer
      display_name: Medical labels
      layer_types: [labels]
      filename_extensions: [.nii.gz, .nii, .seg.nrrd, .nrrd, .mha, .mhd]
    - command: napari-fewshot.write_layer
      display_name: Medical image
      layer_types: [image]
      filename_extensions: [.nii.gz, .nii, .nrrd, .mha, .mhd]
  widgets:
    - command: napari-fewshot.panel
      display_name: Few-shot segmentation
  sample_data:
    - key: cells
      command: napari-fewshot.painted_cells
      display_name: Cells, one plane painted (generated stack)
    - key: phantoms
      command: napari-fewshot.phantom_pair
      display_name: Two MR scans, one contoured (generated)
    - key: tissue
      command: napari-fewshot.stained_tissue
      display_name: Stained tissue (RGB)
