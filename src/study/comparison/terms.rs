//! The terms on which fabrics are compared.

/// What a comparison does about the settings that we have assumed or fitted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terms {
    pub(super) equal_hardware: bool,
    pub(super) sensitivity: bool,
}

impl Terms {
    /// Gives every fabric the same delays, FEC, buffers and timers, and spares it assumed and fitted overheads, so that
    /// only the protocols differ.
    #[must_use]
    pub fn equal_hardware(self, equal_hardware: bool) -> Self {
        Self { equal_hardware, ..self }
    }

    /// Makes the comparison change each assumed or fitted setting, to find those that would change the ranking.
    #[must_use]
    pub fn sensitivity(self, sensitivity: bool) -> Self {
        Self { sensitivity, ..self }
    }
}
