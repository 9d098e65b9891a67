name: napari-multiproto
display_name: napari-multiproto
categories: [Annotation, Segmentation]
contributions:
  commands:
    - id: napari-multiproto.dock
      title: Classify slide
      python_name: napari_multiproto.gui.dock:MultiprotoDock
    - id: napari-multiproto.adapt
      title: Adapt to a scanner
      python_name: napari_multiproto.gui.docks.adapt:AdaptDock
    - id: napari-multiproto.review
      title: Review
      python_name: napari_multiproto.gui.docks.review:ReviewDock
    - id: napari-multiproto.train
      title: Train an embedder
      python_name: napari_multiproto.gui.docks.train:TrainDock
    - id: napari-multiproto.cohort
      title: Apply to folder
      python_name: napari_multiproto.gui.docks.cohort:CohortDock
    - id: napari-multiproto.read
      title: Open a whole-slide image
      python_name: napari_multiproto.gui.reader:get_reader
    - id: napari-multiproto.write_labels
      title: Save labels as a pyramid, a picture or outlines
      python_name: napari_multiproto.gui.writer:write_labels
    - id: napari-multiproto.synthetic_sample
      title: Open the synthetic sample slide
      python_name: napari_multiproto.gui.reader:synthetic_sample
    - id: napari-multiproto.second_scanner_sample
      title: Open the synthetic sample slide from a second scanner
      python_name: napari_multiproto.gui.reader:second_scanner_sample
    - id: napari-multiproto.skin_sample
      title: Open the skin sample slide
      python_name: napari_multiproto.gui.reader:skin_sample
  widgets:
    - command: napari-multiproto.dock
      display_name: Classify slide
    - command: napari-multiproto.adapt
      display_name: Adapt to a scanner
    - command: napari-multiproto.review
      display_name: Review
    - command: napari-multiproto.train
      display_name: Train an embedder
    - command: napari-multiproto.cohort
      display_name: Apply to folder
  readers:
    # Not *.tif, *.png or *.jpg: napari would then ask which plugin to use for every ordinary image.
    - command: napari-multiproto.read
      accepts_directories: false
      filename_patterns:
        ["*.svs", "*.ndpi", "*.vms", "*.vmu", "*.scn", "*.mrxs", "*.svslide", "*.bif", "*.avs", "*.mproject"]
  writers:
    - command: napari-multiproto.write_labels
      display_name: Label mask or QuPath outlines
      layer_types: [labels]
      filename_extensions: [.tif, .tiff, .ome.tif, .zarr, .png, .geojson]
  sample_data:
    - command: napari-multiproto.synthetic_sample
      key: synthetic
      display_name: Synthetic H&E-like slide
    - command: napari-multiproto.second_scanner_sample
      key: synthetic-scanner-b
      display_name: Synthetic slide from a second scanner
    - command: napari-multiproto.skin_sample
      key: skin
      display_name: Skin H&E (CMU-1-Small-Region, 2 MB download)
