//! Tests that drive several layers at once, and so belong to none of them.

mod embedded_fuzz;
