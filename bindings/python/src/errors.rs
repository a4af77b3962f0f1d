//! The exceptions that the module raises.

use pyo3::create_exception;
use pyo3::exceptions::{PyException, PyValueError};
use pyo3::prelude::*;

create_exception!(flitwise, ScenarioError, PyValueError, "The input is invalid. The message is the command's.");
create_exception!(flitwise, Fault, PyException, "A call that a program made has failed. `status` says how.");

pub fn bad_input(error: impl ToString) -> PyErr {
    ScenarioError::new_err(error.to_string())
}
