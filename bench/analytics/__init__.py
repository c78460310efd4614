"""Ordinary analytics queries, unlike ClickBench's, on three differently shaped tables."""
