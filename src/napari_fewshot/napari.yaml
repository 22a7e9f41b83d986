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
  widgets:
    - command: napari-fewshot.panel
      display_name: Few-shot segmentation
  sample_data:
    - key: cells
      command: napari-fewshot.painted_cells
      display_name: Cells, one plane painted (generated stack)
    - key: tissue
      command: napari-fewshot.stained_tissue
      display_name: Stained tissue (RGB)
