"""Pipeline stages, one per module. The stages that write an index are in `index_stages`."""
