"""The gauge field's own dynamics: its algebra on the device, and the heatbath."""
