"""From a cell's text to its value: numbers and dates as people write them."""
