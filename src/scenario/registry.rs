//! The fabrics and the kinds of workload that a scenario can name, and every key that they and the pod declare.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use flitwise_base::config::{KeyRef, Table, ValueType};
use flitwise_base::support::text::is_same_name;
use flitwise_base::topology::keys as pod;
use flitwise_protocol::hardware::{endpoint, link, switch};
use flitwise_simulator::fabrics::{PROTOCOLS, Protocol};
use flitwise_simulator::pod::{fault, management};
use flitwise_workload::{self as workload, WorkloadKind};

use super::presets::presets;
use super::run_keys;
use super::sections::{self, FAULT, Section, table_of};
use crate::{cost, program};

/// Everything that a scenario can name. A scenario carries its registry, so a test can add a fabric or a workload.
pub struct Registry {
    /// The first protocol is the default.
    pub protocols: Vec<Protocol>,
    pub kinds: Vec<&'static WorkloadKind>,
    /// Every table, in the order in which a result prints them.
    pub tables: Vec<&'static Table>,
    keys: BTreeMap<&'static str, KeyRef>,
}

impl Registry {
    pub fn new(protocols: Vec<Protocol>, kinds: Vec<&'static WorkloadKind>) -> Self {
        let mut tables = vec![&run_keys::TABLE, &pod::TABLE];
        tables.extend([
            &pod::LINK_TABLE,
            &link::TABLE,
            &pod::UPLINK_TABLE,
            &switch::TABLE,
            &pod::SWITCH_TABLE,
            &endpoint::TABLE,
        ]);
        tables.extend([&workload::accelerator::TABLE, &workload::accelerator::KERNELS]);
        tables.push(&cost::keys::ACCELERATOR_TABLE);
        tables.extend([&flitwise_cluster::keys::TABLE, &management::TABLE, &fault::keys::TABLE]);
        tables.extend(workload::tables(&kinds));
        tables.extend([&workload::software::TABLE, &workload::software::experts::TABLE, &program::TABLE]);
        tables.extend([&cost::keys::TABLE, &cost::keys::RELIABILITY_TABLE]);
        // A table that several protocols share comes after the last of them.
        for &table in protocols.iter().flat_map(|protocol| protocol.tables) {
            tables.retain(|&known| !std::ptr::eq(known, table));
            tables.push(table);
        }

        let mut keys = BTreeMap::new();
        for &key in tables.iter().flat_map(|table| table.keys) {
            let earlier = keys.insert(key.name(), key);
            assert!(earlier.is_none(), "`{}` is declared twice", key.name());
        }
        Self { protocols, kinds, tables, keys }
    }

    pub fn built_in() -> &'static Self {
        static BUILT_IN: LazyLock<Registry> =
            LazyLock::new(|| Registry::new(PROTOCOLS.to_vec(), workload::KINDS.to_vec()));
        &BUILT_IN
    }

    /// Returns every key, in the order in which a result prints them.
    pub fn keys(&self) -> impl Iterator<Item = KeyRef> {
        self.tables.iter().flat_map(|table| table.keys).copied()
    }

    /// Finds a key by its declared name.
    pub fn key(&self, name: &str) -> Option<KeyRef> {
        self.keys.get(name).copied()
    }

    /// Returns the names of the tables. A name is repeated if several declarations share it.
    pub fn table_names(&self) -> impl Iterator<Item = &'static str> {
        self.tables.iter().map(|table| table.name).filter(|name| !name.is_empty())
    }

    /// Finds a protocol by its name or its title.
    pub fn protocol(&self, name: &str) -> Option<Protocol> {
        self.protocols.iter().copied().find(|protocol| protocol.is_called(name))
    }

    pub fn protocol_names(&self) -> Vec<&'static str> {
        self.protocols.iter().map(|protocol| protocol.name).collect()
    }

    /// Returns whether a key or a table belongs to some protocols only.
    pub fn is_protocol_specific(&self, key: &str) -> bool {
        self.protocols.iter().any(|protocol| reads_table_of(protocol, key))
    }

    /// Returns whether a key or a table belongs only to protocols other than `protocol`.
    pub fn is_foreign(&self, protocol: &Protocol, key: &str) -> bool {
        self.is_protocol_specific(key) && !reads_table_of(protocol, key)
    }

    /// Returns the names that a key takes. The list is empty unless the key is a choice among a fixed set of names.
    pub fn choices(&self, key: KeyRef) -> Vec<&'static str> {
        match key.declaration().value_type {
            ValueType::Choice(names) => names.to_vec(),
            _ if key.name() == workload::keys::KIND.name() => self.kinds.iter().map(|kind| kind.name).collect(),
            // A profile may also be a file.
            _ if key.name() == workload::software::PROFILE.name() => Vec::new(),
            _ => presets().filter(|preset| preset.key() == key.name()).map(|preset| preset.name()).collect(),
        }
    }

    /// Spells a key's table as we do, so that `ETH_X.beat` is `eth-x.beat`. A fault's key without a number belongs to
    /// the first fault.
    pub fn canonical(&self, key: &str) -> String {
        if let (section @ (Section::Variant(_) | Section::Vendor(_)), inner) = Section::split(key)
            && !inner.is_empty()
        {
            return section.names().written(&self.with_canonical_table(inner));
        }
        let key = self.with_canonical_table(key);
        match (Section::split(&key), key.split_once('.')) {
            ((Section::Fault(number), inner), _) => sections::join(&format!("{FAULT}.{number}"), inner),
            (_, Some((FAULT, _))) => Section::Fault(1).names().written(&key),
            _ => key,
        }
    }

    fn with_canonical_table(&self, key: &str) -> String {
        let written = table_of(key);
        let table = self.table_names().find(|table| is_same_name(table, written)).unwrap_or(written);
        format!("{table}{}", &key[written.len()..])
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Registry").finish_non_exhaustive()
    }
}

fn reads_table_of(protocol: &Protocol, key: &str) -> bool {
    protocol.tables.iter().any(|table| table.name == table_of(key))
}

/// Spells a key as the built-in registry does.
pub fn canonical(key: &str) -> String {
    Registry::built_in().canonical(key)
}

/// Returns the name of a built-in fabric as its owner writes it. Any other name, such as a variant's, stays as it is.
pub fn title(fabric: &str) -> &str {
    PROTOCOLS.iter().find(|protocol| protocol.name == fabric).map_or(fabric, |protocol| protocol.title)
}
