"""The LightningModules: one base that trains, and variants that add their own mathematics."""
