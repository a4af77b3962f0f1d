//! The rules of a protocol, and the violations of them that monitors report.

use std::fmt;

/// One requirement of a protocol that a monitor checks.
#[derive(Debug, PartialEq, Eq)]
pub struct Rule {
    /// The stable name of the rule, such as `tl.credit`. Scripts may rely on it.
    pub id: &'static str,
    /// What the rule requires.
    pub text: &'static str,
    /// The document and clause that state the rule, or a note that it is our assumption.
    pub clause: &'static str,
}

/// Declares a static for each rule, and a static list of them all.
#[macro_export]
macro_rules! rules {
    ($all:ident: $($name:ident $id:literal, $text:literal, $clause:expr;)*) => {
        $(pub static $name: $crate::Rule = $crate::Rule { id: $id, text: $text, clause: $clause };)*
        pub static $all: &[&$crate::Rule] = &[$(&$name),*];
    };
}

/// A rule of a protocol that a stream has broken.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation {
    /// The name of the rule, such as `tl.credit`.
    pub rule: &'static str,
    /// What the rule says.
    pub text: &'static str,
    /// The document and clause that state the rule, or a note that it is assumed.
    pub clause: &'static str,
    /// The field that breaks the rule.
    pub field: &'static str,
    /// The value of that field.
    pub value: u64,
    /// What was expected, or a likely cause.
    pub hint: Option<String>,
}

/// The result of a check. The violation is boxed so that the common `Ok` stays as small as its value.
pub type Checked<T = ()> = Result<T, Box<Violation>>;

impl Rule {
    /// Reports that `field`, which holds `value`, breaks this rule.
    #[cold]
    pub fn violation(&self, field: &'static str, value: impl Into<u64>) -> Box<Violation> {
        Box::new(Violation {
            rule: self.id,
            text: self.text,
            clause: self.clause,
            field,
            value: value.into(),
            hint: None,
        })
    }

    /// Reports a violation together with what was expected, or with its likely cause.
    #[cold]
    pub fn violation_with_hint(&self, field: &'static str, value: impl Into<u64>, hint: String) -> Box<Violation> {
        self.violation(field, value).hint(hint)
    }

    /// Reports a violation by a run of bytes. The reported value is the first eight of them, as a big-endian number.
    #[cold]
    pub fn violation_by_bytes(&self, field: &'static str, bytes: &[u8]) -> Box<Violation> {
        self.violation(field, bytes.iter().take(8).fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }
}

impl Violation {
    /// Adds a likely cause.
    #[must_use]
    pub(crate) fn hint(mut self: Box<Self>, hint: impl Into<String>) -> Box<Self> {
        self.hint = Some(hint.into());
        self
    }

    /// Adds the value that the field should have had.
    #[must_use]
    pub(crate) fn expected(self: Box<Self>, value: impl Into<u64>) -> Box<Self> {
        self.hint(format!("expected {:#x}", value.into()))
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { rule, text, clause, field, value, hint } = self;
        write!(f, "{field} = {value:#x}: {text} [{rule}; {clause}]")?;
        if let Some(hint) = hint {
            write!(f, ": {hint}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Violation {}
