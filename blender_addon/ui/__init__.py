"""Panels and menus. They only draw; all changes go through operators."""
