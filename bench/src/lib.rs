//! The measuring code behind allfold bench.
