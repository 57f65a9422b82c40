"""Showing results: statistics over seeds, tables, figures, animations and self-contained HTML pages."""
