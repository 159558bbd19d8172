"""The one rule for the EIF, its simplifications, and the formula that it gives."""
