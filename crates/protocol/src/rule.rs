//! The rules of a protocol, and the breaking of one.

use std::fmt;

#[derive(Debug, PartialEq, Eq)]
pub struct Rule {
    /// Scripts may rely on it.
    pub id: &'static str,
    pub text: &'static str,
    /// Where it is written, or that it is ours.
    pub clause: &'static str,
}

/// Declares rules, and a list of them all.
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
    /// Where it is written, or that it is assumed.
    pub clause: &'static str,
    /// The field that breaks it.
    pub field: &'static str,
    /// That field's value.
    pub value: u64,
    /// What was expected, or a likely cause.
    pub hint: Option<String>,
}

/// Boxed, so that the usual `Ok` stays as small as its value.
pub type Checked<T = ()> = Result<T, Box<Violation>>;

impl Rule {
    #[cold]
    pub fn by(&self, field: &'static str, value: impl Into<u64>) -> Box<Violation> {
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
    pub fn by_with_hint(&self, field: &'static str, value: impl Into<u64>, hint: String) -> Box<Violation> {
        self.by(field, value).hint(hint)
    }

    /// The value is the first bytes, as a big-endian number.
    #[cold]
    pub fn by_bytes(&self, field: &'static str, bytes: &[u8]) -> Box<Violation> {
        self.by(field, bytes.iter().take(8).fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }
}

impl Violation {
    #[must_use]
    pub(crate) fn hint(mut self: Box<Self>, hint: impl Into<String>) -> Box<Self> {
        self.hint = Some(hint.into());
        self
    }

    #[must_use]
    pub(crate) fn expected(self: Box<Self>, value: impl Into<u64>) -> Box<Self> {
        self.hint(format!("expected {:#x}", value.into()))
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { rule, text, clause, field, value, hint } = self;
        write!(f, "{field} = {value:#x}: {text} [{rule}; {clause}]")?;
        hint.iter().try_for_each(|hint| write!(f, ": {hint}"))
    }
}

impl std::error::Error for Violation {}
