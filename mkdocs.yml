site_name: hwnoise
theme: readthedocs
hooks: [docs/tools/hooks.py]
exclude_docs: /tools/
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
markdown_extensions: [fenced_code, tables]
nav:
  - index.md
  - Tutorials:
      - first-prediction.md
      - first-calibration.md
  - How to measure:
      - your-files.md
      - bench.md
      - bench-safety.md
      - waveforms.md
      - drivers/your-device.md
      - virtual-instruments.md
      - checks.md
      - pytest.md
  - How to predict and run:
      - your-model.md
      - torch.md
      - products.md
      - physical-neurons.md
      - reservoirs.md
      - budget.md
      - remedies.md
      - training.md
      - running.md
      - studies.md
      - sweeps.md
  - Explanations:
      - noise-model.md
      - estimator.md
      - networks.md
      - special-networks.md
      - links.md
      - architecture.md
  - Reference:
      - glossary.md
      - reference.md
      - formats.md
      - limits.md
      - validation.md
      - benchmarks.md
  - Drivers:
      - drivers/python.md
      - drivers/generic.md
      - drivers/keithley_2400.md
      - drivers/keysight_33500.md
      - drivers/keysight_3446x.md
      - drivers/keysight_infiniivision.md
      - drivers/keysight_n774x.md
      - drivers/qontrol_q8iv.md
      - drivers/red_pitaya.md
      - drivers/rigol_ds1000z.md
      - drivers/thorlabs_pm100.md
