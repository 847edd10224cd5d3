"""Conversions between Gymnasium's spaces and Rollick's arrays."""
