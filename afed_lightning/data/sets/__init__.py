"""One module for each `data.name`, with a function `read(data, seed) -> RawData`."""
