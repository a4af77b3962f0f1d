//! Runs Python coroutines as programs. Arrays are plain bytes here, and the Python package knows their element types.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use flitwise::Stop;
use flitwise::program::{self, Atomic, Cmp, Permission};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyStopIteration, PyTypeError, PyValueError};
use pyo3::prelude::*;

use crate::errors::{Fault, bad_input};
use crate::studies::{Outcome, RunOptions, Scenario, Study, simulate};

type CallResult = Pin<Box<dyn Future<Output = PyResult<Py<PyAny>>> + Send>>;

/// A call that has started. A coroutine yields it, and is resumed with its result.
#[pyclass(frozen, module = "flitwise._native")]
pub struct Call(Mutex<Option<CallResult>>);

impl Call {
    fn new<T: for<'py> IntoPyObject<'py>>(
        pending: impl Future<Output = Result<T, program::Fault>> + Send + 'static,
    ) -> Self {
        Self(Mutex::new(Some(Box::pin(async {
            let value = pending.await.map_err(fault_exception)?;
            Python::attach(|python| value.into_py_any(python))
        }))))
    }
}

/// Makes the exception for a call that failed.
fn fault_exception(cause: program::Fault) -> PyErr {
    let error = Fault::new_err(cause.to_string());
    match Python::attach(|python| error.value(python).setattr("status", cause.status().to_string())) {
        Ok(()) => error,
        Err(failure) => failure,
    }
}

#[pyclass(frozen, module = "flitwise._native")]
pub struct Symmetric(program::Symmetric<u8>);

#[pymethods]
impl Symmetric {
    fn on(&self, accelerator: usize) -> Pointer {
        Pointer(self.0.on(accelerator))
    }

    fn slice(&self, start: usize, end: usize) -> Self {
        Self(self.0.slice(start..end))
    }
}

#[pyclass(frozen, module = "flitwise._native")]
pub struct Pointer(program::Pointer<u8>);

#[pymethods]
impl Pointer {
    fn slice(&self, start: usize, end: usize) -> Self {
        Self(self.0.slice(start..end))
    }
}

/// The arguments of an atomic, which Python passes as a tuple: the operator's name, its operand, and the value that a
/// compare-and-swap expects.
type AtomicArgs<'py> = (String, Bound<'py, PyAny>, Option<Bound<'py, PyAny>>);

fn atomic<'py, T: FromPyObjectOwned<'py>>((name, operand, expected): &AtomicArgs<'py>) -> PyResult<Atomic<T>> {
    let number = |value: &Bound<'py, PyAny>| value.extract::<T>().map_err(Into::<PyErr>::into);
    let operand = number(operand)?;
    Ok(match (name.as_str(), expected) {
        ("add", None) => Atomic::Add(operand),
        ("and", None) => Atomic::And(operand),
        ("or", None) => Atomic::Or(operand),
        ("xor", None) => Atomic::Xor(operand),
        ("min", None) => Atomic::Min(operand),
        ("max", None) => Atomic::Max(operand),
        ("swap", None) => Atomic::Swap(operand),
        ("compare-swap", Some(expected)) => Atomic::CompareSwap(number(expected)?, operand),
        _ => {
            let choices = "choose add, and, or, xor, min, max or swap; or compare-swap, which alone takes `expected`";
            return Err(PyValueError::new_err(format!("there is no such atomic as {name:?}: {choices}")));
        }
    })
}

/// Evaluates `$value` with `$integer` as the type that `$dtype` names.
macro_rules! with_integer {
    ($dtype:expr, $integer:ident => $value:expr) => {
        with_integer!($dtype, $integer => $value; u8 u16 u32 u64 i8 i16 i32 i64)
    };
    ($dtype:expr, $integer:ident => $value:expr; $($each:ident)*) => {
        match $dtype {
            $(stringify!($each) => { type $integer = $each; Ok($value) })*
            other => Err(PyTypeError::new_err(format!("atomics and waits work on integers, not on {other}"))),
        }
    };
}

#[pyclass(frozen, module = "flitwise._native")]
pub struct Pe(program::Pe);

#[pymethods]
impl Pe {
    fn called_from(&self, file: &str, line: u32) -> Self {
        // Each file name is leaked once. The interpreter also keeps the code of that file until it exits.
        static FILES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
        let mut files = FILES.lock().unwrap_or_else(PoisonError::into_inner);
        let file = files.get(file).copied().unwrap_or_else(|| file.to_owned().leak());
        files.insert(file);
        Self(self.0.called_from(file, line))
    }

    fn id(&self) -> usize {
        self.0.id()
    }

    fn accelerators(&self) -> usize {
        self.0.accelerators()
    }

    fn now_ns(&self) -> f64 {
        self.0.now_ns()
    }

    fn alloc(&self, bytes: usize, private: bool) -> PyResult<Symmetric> {
        let array = if private { self.0.alloc_private(bytes) } else { self.0.alloc(bytes) };
        array.map(Symmetric).map_err(fault_exception)
    }

    fn export(&self, array: &Symmetric, peers: Vec<usize>, writable: bool) -> PyResult<u64> {
        self.0
            .export(array.0, peers, if writable { Permission::ReadWrite } else { Permission::Read })
            .map_err(fault_exception)
    }

    fn revoke(&self, address: u64) -> PyResult<()> {
        self.0.revoke(address).map_err(fault_exception)
    }

    fn import_(&self, address: u64, bytes: usize) -> PyResult<Pointer> {
        self.0.import(address, bytes).map(Pointer).map_err(fault_exception)
    }

    fn put(&self, to: &Pointer, bytes: &[u8]) -> Call {
        Call::new(self.0.put(to.0, bytes))
    }

    fn put_masked(&self, to: &Pointer, bytes: Vec<Option<u8>>) -> Call {
        Call::new(self.0.put_masked(to.0, &bytes))
    }

    fn put_signal(&self, to: &Pointer, bytes: &[u8], word: &Pointer, signal: AtomicArgs) -> PyResult<Call> {
        Ok(Call::new(self.0.put_signal(to.0, bytes, word.0.cast(), atomic(&signal)?)))
    }

    fn get(&self, source: &Pointer) -> Call {
        Call::new(self.0.get(source.0))
    }

    fn copy(&self, to: &Pointer, source: &Pointer) -> Call {
        Call::new(self.0.copy(to.0, source.0))
    }

    fn copy_signal(&self, to: &Pointer, source: &Pointer, word: &Pointer, signal: AtomicArgs) -> PyResult<Call> {
        Ok(Call::new(self.0.copy_signal(to.0, source.0, word.0.cast(), atomic(&signal)?)))
    }

    fn atomic(&self, word: &Pointer, dtype: &str, operation: AtomicArgs) -> PyResult<Call> {
        with_integer!(dtype, T => Call::new(self.0.atomic::<T>(word.0.cast(), atomic(&operation)?)))
    }

    fn atomic_fetch(&self, word: &Pointer, dtype: &str, operation: AtomicArgs) -> PyResult<Call> {
        with_integer!(dtype, T => Call::new(self.0.atomic_fetch::<T>(word.0.cast(), atomic(&operation)?)))
    }

    fn wait_until(&self, word: &Symmetric, dtype: &str, sign: &str, value: Bound<PyAny>) -> PyResult<Call> {
        let cmp = match sign {
            "==" => Cmp::Eq,
            "!=" => Cmp::Ne,
            ">" => Cmp::Gt,
            ">=" => Cmp::Ge,
            "<" => Cmp::Lt,
            "<=" => Cmp::Le,
            _ => {
                let message = format!("{sign:?} is not a comparison: choose ==, !=, >, >=, < or <=");
                return Err(PyValueError::new_err(message));
            }
        };
        with_integer!(dtype, T => Call::new(self.0.wait_until::<T>(word.0.cast(), cmp, value.extract()?)))
    }

    fn fence(&self) -> Call {
        Call::new(self.0.fence())
    }

    fn quiet(&self) -> Call {
        Call::new(self.0.quiet())
    }

    fn barrier(&self) -> Call {
        Call::new(self.0.barrier())
    }

    fn compute(&self, nanos: u64) -> Call {
        Call::new(self.0.compute(Duration::from_nanos(nanos)))
    }

    fn invalidate(&self) {
        self.0.invalidate();
    }
}

enum CoroutineStep {
    Awaits(CallResult),
    Returns(Py<PyAny>),
}

/// Sends a coroutine the `result` of its last call, and runs it until it awaits again or returns.
fn resume(coroutine: &Bound<PyAny>, result: PyResult<Py<PyAny>>) -> PyResult<CoroutineStep> {
    let python = coroutine.py();
    let yielded = match result {
        Ok(value) => coroutine.call_method1("send", (value,)),
        Err(error) => coroutine.call_method1("throw", (error,)),
    };
    match yielded {
        Err(end) if end.is_instance_of::<PyStopIteration>(python) => {
            Ok(CoroutineStep::Returns(end.value(python).getattr("value")?.unbind()))
        }
        Err(error) => Err(error),
        Ok(yielded) => {
            if let Some(call) = yielded.cast::<Call>().ok().and_then(|call| call.get().0.lock().ok()?.take()) {
                return Ok(CoroutineStep::Awaits(call));
            }
            // The error is raised inside the coroutine, so that its traceback shows the line that awaited.
            let message = "a program can await only its own calls: asyncio does not run in simulated time";
            Ok(CoroutineStep::Awaits(Box::pin(std::future::ready(Err(PyTypeError::new_err(message))))))
        }
    }
}

async fn run_coroutine(start: Arc<Py<PyAny>>, pe: Pe) -> PyResult<Py<PyAny>> {
    let coroutine = Python::attach(|python| start.call1(python, (pe,)))?;
    // A coroutine is started by sending it `None`.
    let mut result = Ok(Python::attach(|python| python.None()));
    loop {
        match Python::attach(|python| resume(coroutine.bind(python), result))? {
            CoroutineStep::Awaits(call) => result = call.await,
            CoroutineStep::Returns(value) => return Ok(value),
        }
    }
}

/// Runs the coroutine that `start` makes for each `Pe`. Returns the run, and the coroutines' return values if all of
/// them returned. The first exception that any of them raises ends the run.
#[pyfunction]
pub fn run_program(
    python: Python,
    scenario: &Scenario,
    start: Py<PyAny>,
    timeline: bool,
) -> PyResult<(Outcome, Option<Vec<Py<PyAny>>>)> {
    let start = Arc::new(start);
    let stop = Stop::default();
    let first_exception = Arc::new(OnceLock::new());
    let program = |pe| {
        let start = Arc::clone(&start);
        let stop = stop.clone();
        let first_exception = Arc::clone(&first_exception);
        async move {
            if first_exception.get().is_some() {
                return Ok(None);
            }
            match run_coroutine(start, Pe(pe)).await {
                Ok(value) => Ok(Some(value)),
                Err(exception) => {
                    _ = first_exception.set(exception);
                    stop.request();
                    Ok(None)
                }
            }
        }
    };
    // More threads would only wait for the GIL.
    let work = |options: &flitwise::Options| flitwise::run_program(&scenario.0, options, program).map_err(bad_input);
    let execution = simulate(python, RunOptions { threads: Some(NonZeroUsize::MIN), timeline }, &stop, work)?;
    if let Some(error) = first_exception.get() {
        return Err(error.clone_ref(python));
    }
    let results =
        execution.results().map(|values| values.iter().flatten().map(|value| value.clone_ref(python)).collect());
    Ok((Outcome(Study::Run(execution.run().clone())), results))
}
