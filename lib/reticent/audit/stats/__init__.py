"""The statistics that the attacks share. Nothing here asks a model."""
