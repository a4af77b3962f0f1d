//! The extension module `flitwise._native`. It returns results as JSON, which the package around it turns into Python
//! objects.

mod errors;
mod program;
mod studies;
mod verify;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::errors::{Fault, ScenarioError};
    #[pymodule_export]
    use super::program::{Call, Pe, Pointer, Symmetric, run_program};
    #[pymodule_export]
    use super::studies::{
        Outcome, OutputFile, PySearchTerms, Scenario, compare, compare_systems, fabrics, run, scorecard, search,
        search_least, sweep,
    };
    #[pymodule_export]
    use super::verify::{Monitor, Partner, seal};
}
