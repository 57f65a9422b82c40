"""Prolog terms, their parser, and two provers."""
