//! Element types, operators and vector loops of allfold.
