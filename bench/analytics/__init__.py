"""Ordinary analytics queries, unlike ClickBench's, on four differently shaped tables."""
