"""The formats that hwnoise writes."""
