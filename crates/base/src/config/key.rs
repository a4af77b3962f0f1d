//! The declaration of a key, and the macro that writes one.

use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::panic::RefUnwindSafe;

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::diagnostic::{Diagnostic, Location};
use super::value::{KeyValue, ValueType};
use crate::units::Bytes;

/// Declares a [`Table`], and a static [`Key`] for each of its keys.
///
/// The doc comments are the text of the reference page and of the schema, so they are written for users. The keys of
/// a result appear in the order of their declaration. A key has these fields, in this order:
///
/// | Field | Meaning |
/// |---|---|
/// | `default: VALUE` | The default, if it is a constant. |
/// | `derived: "WORDS"` | The default in words, if the code works it out, or what it means to leave the key out. |
/// | `range: MIN..=MAX` | The range of a number, or of each item of a list. The resolver checks it. |
/// | `limits: "WORDS"` | Any limits that the code checks, because a constant range cannot state them. |
/// | `example: "TOML"` | A value for the message that refuses a wrong type. A list should have one. |
/// | `basis: NAME` | The [`Basis`] of the default. It is required. |
/// | `scope: NAME` | The [`Scope`] of the key. It is required. |
/// | `roles: [NAME, ..]` | Any [`Role`]s of the key. |
///
/// A key needs `default` or `derived`.
#[macro_export]
macro_rules! keys {
    (
        $(#[doc = $table_doc:literal])+
        $table_visibility:vis static $table:ident = $table_name:literal;
        $(
            $(#[doc = $doc:literal])+
            $visibility:vis $key:ident: $type:ty = $name:literal {
                $(default: $default:expr,)?
                $(derived: $derived:expr,)?
                $(range: $range:expr,)?
                $(limits: $limits:expr,)?
                $(example: $example:expr,)?
                basis: $basis:ident,
                scope: $scope:ident
                $(, roles: [$($role:ident $(($argument:expr))?),* $(,)?])? $(,)?
            }
        )*
    ) => {
        $(#[doc = $table_doc])+
        $table_visibility static $table: $crate::config::Table = $crate::config::Table {
            name: $table_name,
            description: concat!($($table_doc, "\n"),+),
            keys: &[$(&$key),*],
        };
        $(
            $(#[doc = $doc])+
            $visibility static $key: $crate::config::Key<$type> = $crate::config::Key {
                declaration: $crate::config::Declaration {
                    name: $crate::config::Declaration::dotted_name(concat!($table_name, ".", $name)),
                    description: concat!($($doc, "\n"),+),
                    value_type: <$type as $crate::config::KeyValue>::TYPE,
                    derived: $crate::keys!(@option $($derived)?),
                    limits: $crate::keys!(@option $($limits)?),
                    example: $crate::keys!(@option $($example)?),
                    basis: $crate::config::Basis::$basis,
                    scope: $crate::config::Scope::$scope,
                    roles: &[$($($crate::config::Role::$role $(($argument))?),*)?],
                },
                default: $crate::keys!(@default $(default: $default,)? $(derived: $derived,)?),
                range: $crate::keys!(@option $($range)?),
            };
        )*
    };
    (@option) => { None };
    (@option $value:expr) => { Some($value) };
    (@default default: $default:expr, $(derived: $derived:expr,)?) => { Some($default) };
    (@default derived: $derived:expr,) => { None };
    (@default) => { compile_error!("a key needs `default` or `derived`") };
}

/// The keys that one call of [`keys!`](crate::keys) declares. Several of these may share a name, and then make up one
/// table of a scenario file.
pub struct Table {
    /// The name of the table in a scenario file. It is empty for the keys that stand outside any table.
    pub name: &'static str,
    pub description: &'static str,
    pub keys: &'static [KeyRef],
}

/// A key whose values have the type `T`.
pub struct Key<T: KeyValue> {
    pub declaration: Declaration,
    pub default: Option<T>,
    pub range: Option<RangeInclusive<T::Bound>>,
}

/// A reference to a key of any type.
pub type KeyRef = &'static dyn AnyKey;

/// The part of a key's declaration that does not depend on the key's Rust type.
pub struct Declaration {
    /// The name of the key with that of its table, such as `link.rate`.
    pub name: &'static str,
    /// The doc comment of the key, as Markdown.
    pub description: &'static str,
    pub value_type: ValueType,
    /// The default in words, if it is not simply a constant.
    pub derived: Option<&'static str>,
    /// The limits in words, if a constant range does not state them all.
    pub limits: Option<&'static str>,
    /// A valid value, as TOML.
    pub example: Option<&'static str>,
    /// What the default rests on. The descriptor of a fabric can make an exception for that fabric.
    pub basis: Basis,
    pub scope: Scope,
    pub roles: &'static [Role],
}

/// What a value rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// The protocol's own documents give the value.
    Specified,
    /// A vendor or a measurement has made the value public.
    Published,
    /// The value is fitted to measurements of real hardware.
    Fitted,
    /// The value is our estimate.
    Assumed,
    /// The value says what to simulate, and claims nothing about any hardware.
    Chosen,
    /// The user gave the value. No declaration has this basis.
    Yours,
}

/// How much of a scenario must share one value of a key. A `[variant]` can set a key of any scope but the first, and a
/// `[vendor]` one of the last three.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// All the fabrics of a comparison have the same value.
    Scenario,
    /// The whole pod has one value.
    Fabric,
    /// The two ends of a link must agree, and so must all accelerators that can talk to one another.
    EndToEnd,
    /// The two ends of a link must agree. A switch port follows the accelerator that it faces.
    Link,
    /// Each accelerator can have its own value.
    Accelerator,
}

/// A part that a key plays in the layers of a scenario, or in a comparison.
#[derive(Clone, Copy)]
pub enum Role {
    /// This key and the other say one thing in two ways. A layer that has this key hides the other in lower layers.
    Overrides(KeyRef),
    /// The default of the other key follows from this one, so a vendor that sets this key does not inherit the other.
    Resets(KeyRef),
    /// The key is in `[pod]` or `[link]`, but belongs to the question and not to the system. A scenario file's value
    /// therefore stays when the command line names another preset.
    KeptWithPreset,
    /// The key is one of the choices and costs that make up a whole profile of the `generic` library of collectives.
    GenericProfile,
    /// The key describes a switch, an endpoint or a cable. Equal hardware gives every fabric the first fabric's value.
    Device,
    /// The key is the fabric's delay on a link. Equal hardware raises it until all fabrics' links take equally long.
    LinkDelay,
    /// The key is a delay in the fabric's stack. Equal hardware sets it to zero.
    StackDelay,
    /// The key decides the forward error correction, so the row "FEC" of a comparison takes its basis into account.
    DecidesFec,
    /// The key is a timer or a window of the named family, whose keys mean the same in different protocols. Where they
    /// are assumed or fitted, equal hardware gives every fabric the largest value of the family.
    Timer(&'static str),
    /// The key is an overhead that the protocol's public description does not require. Where it is assumed or fitted,
    /// equal hardware gives it this value, which is written as on the command line.
    Overhead(&'static str),
    /// The key is an [`Overhead`](Self::Overhead) only while transactions cannot time out.
    OverheadWithoutTimeouts(&'static str),
    /// The key is an [`Overhead`](Self::Overhead) whose best value depends on the size of a transaction.
    OverheadBySize(fn(Bytes) -> Bytes),
    /// The key turns link-level retry on and off. `explain --replay` points at it when nothing is sent again.
    LinkRetry,
    /// The key is the size of a cache of remote loads, which `explain` leaves out.
    LoadCache,
    /// The key is the time to encrypt a transaction, which `explain` shows as a step.
    CipherDelay,
    /// The key lists a network address for each accelerator. Where it is given, a test bench can name only those.
    AddressMap,
}

/// What the code that handles all keys alike can ask of a key.
pub trait AnyKey: Sync + RefUnwindSafe {
    fn declaration(&self) -> &Declaration;

    /// Returns the default as a result prints it, if it is a constant.
    fn default_value(&self) -> Option<Value>;

    /// Returns the ends of the range as a result prints them, if the range is constant.
    fn range_values(&self) -> Option<RangeInclusive<Value>>;

    /// Returns an accepted value as a result prints it, so that two ways to write one value compare equal.
    fn printed(&self, value: &Value) -> Option<Value>;

    /// Returns the name of the key with that of its table, such as `link.rate`.
    fn name(&self) -> &'static str {
        self.declaration().name
    }
}

impl fmt::Debug for dyn AnyKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl<T: KeyValue> AnyKey for Key<T> {
    fn declaration(&self) -> &Declaration {
        &self.declaration
    }

    fn default_value(&self) -> Option<Value> {
        self.default.as_ref().map(T::to_value)
    }

    fn range_values(&self) -> Option<RangeInclusive<Value>> {
        self.range.as_ref().map(|range| range.start().to_value()..=range.end().to_value())
    }

    fn printed(&self, value: &Value) -> Option<Value> {
        T::from_value(value).as_ref().map(T::to_value)
    }
}

impl<T: KeyValue> Key<T> {
    /// Returns the name of the key with that of its table, such as `link.rate`.
    pub const fn name(&self) -> &'static str {
        self.declaration.name
    }

    /// Returns a diagnostic that refuses this key's value.
    pub fn error(&self, cause: impl Into<String>, remedy: impl Into<String>) -> Diagnostic {
        self.declaration.error(cause, remedy)
    }

    /// Passes `value` through if it lies in the declared range.
    pub fn check(&self, value: T) -> Result<T, Diagnostic> {
        match &self.range {
            Some(range) => self.check_within(value, range.clone()),
            None => Ok(value),
        }
    }

    /// Passes `value` through if it lies in `range`, which may depend on other keys.
    pub fn check_within(&self, value: T, range: RangeInclusive<T::Bound>) -> Result<T, Diagnostic> {
        match value.numbers().into_iter().find(|number| !range.contains(number)) {
            Some(number) => Err(self.declaration.out_of_range(&number, range.start(), range.end())),
            None => Ok(value),
        }
    }
}

impl Key<Bytes> {
    /// Returns `size` in bytes if it is a power of two that lies in `range`.
    pub fn check_power_of_two(&self, size: Bytes, range: RangeInclusive<u64>) -> Result<u64, Diagnostic> {
        if !size.0.is_power_of_two() || !range.contains(&size.0) {
            let remedy = format!("choose a power of two from {} to {}", Bytes(*range.start()), Bytes(*range.end()));
            return Err(self.error(format!("it cannot be {size}"), remedy));
        }
        Ok(size.0)
    }
}

impl Declaration {
    /// Drops the leading dot from the joined name of a key that stands outside any table.
    pub const fn dotted_name(joined: &'static str) -> &'static str {
        if joined.as_bytes()[0] == b'.' { joined.split_at(1).1 } else { joined }
    }

    /// Returns a diagnostic that refuses this key's value.
    pub fn error(&self, cause: impl Into<String>, remedy: impl Into<String>) -> Diagnostic {
        Diagnostic::new(cause, remedy).at(Location::Key(self.name))
    }

    fn out_of_range(&self, value: &dyn Display, min: &dyn Display, max: &dyn Display) -> Diagnostic {
        let written = value.to_string();
        let subject = if written.len() < 30 { &written } else { "the value" };
        self.error(format!("{subject} is out of range"), format!("choose from {min} to {max}"))
    }
}

impl Basis {
    /// Returns the word that results print.
    pub fn name(self) -> &'static str {
        match self {
            Self::Specified => "specified",
            Self::Published => "published",
            Self::Fitted => "fitted",
            Self::Assumed => "assumed",
            Self::Chosen => "chosen",
            Self::Yours => "yours",
        }
    }

    /// Returns whether the value is our own, and not the protocol's, a vendor's or the user's.
    pub fn is_estimate(self) -> bool {
        matches!(self, Self::Assumed | Self::Fitted)
    }
}

impl Display for Basis {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Serialize for Basis {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
