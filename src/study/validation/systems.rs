//! Chooses the pod for a measured system, and refuses a system that is more than one pod.

use flitwise_base::config::Diagnostic;
use flitwise_base::topology::keys::ACCELERATORS;
use flitwise_base::transaction::MAX_ACCELERATORS;

use super::diagnostics::refusal;
use super::series::{PodChoice, UserChoices};
use crate::scenario::{Scenario, presets};
use crate::study::fabrics;

/// What `flitwise collective` prints in place of a GPU's name, before the name of its preset or fabric.
pub const SIMULATED: &str = "simulated ";

const NVL72: &str = "gb200-nvl72";
const NVL72_GPUS_PER_HOST: u32 = 4;
const NVL72_HOSTS: u32 = 18;

/// The words in a GPU's name that determine a preset, each with its preset.
const PRESETS: [(&str, &str); 5] =
    [("GB200", NVL72), ("B200", "dgx-b200"), ("H200", "dgx-h200"), ("H100", "dgx-h100"), ("A100", "dgx-a100")];

/// The presets of older GPUs, which were wired in several ways. The name of the GPU does not say which was used.
const WIRINGS: [(&str, &[&str]); 2] = [("V100", &["dgx-1-v100", "dgx-2"]), ("P100", &["dgx-1-p100"])];

/// The GPUs with NVLink whose switches, if they have any, cannot reduce.
const BEFORE_NVLS: [&str; 4] = ["P100", "V100", "A100", "A800"];

/// The GPUs that a collective was measured on.
#[derive(Clone, Copy)]
pub struct System<'a> {
    /// The name of the GPU. It is empty if the file gives none.
    pub name: &'a str,
    pub gpus: u32,
    pub hosts: Option<u32>,
    /// Whether NVLink joined all the GPUs, if the file says.
    pub is_one_domain: Option<bool>,
    /// The line that a refusal points to.
    pub line: Option<usize>,
}

/// Returns whether `word` is one of the words of a GPU's name, as `H100` is in `NVIDIA H100 80GB HBM3`.
pub fn is_named(name: &str, word: &str) -> bool {
    name.split([' ', '-', '_']).any(|part| part.eq_ignore_ascii_case(word))
}

/// Returns the word of a GPU's name that tells its model, which is the first with a digit.
pub fn model(name: &str) -> Option<&str> {
    name.split([' ', '-', '_']).find(|word| word.contains(|c: char| c.is_ascii_digit()))
}

/// Returns how many accelerators a preset has.
fn capacity(preset: &str) -> Option<u32> {
    Scenario::default().or(&[("pod.preset", preset)]).for_fabric(None).ok()?.given(&ACCELERATORS)
}

impl System<'_> {
    fn is(&self, word: &str) -> bool {
        is_named(self.name, word)
    }

    /// Returns whether the GPUs are taken for an NVL72, though early drivers call them just `Graphics Device`.
    fn is_unnamed_nvl72(&self) -> bool {
        let fits_hosts = self.hosts.is_none_or(|hosts| self.gpus.div_ceil(hosts) <= NVL72_GPUS_PER_HOST);
        self.name.contains("Graphics Device") && self.gpus > 8 && fits_hosts
    }

    /// Returns whether the GPUs are cards for PCIe slots, which have no NVSwitch and so no preset.
    fn is_card(&self) -> bool {
        self.is("PCIe") || self.is("NVL")
    }

    /// Returns the preset that the GPU's name determines.
    fn preset_by_name(&self) -> Option<&'static str> {
        // Only the DGX-2 has SXM3 modules.
        if self.is("V100") && self.is("SXM3") {
            return Some("dgx-2");
        }
        PRESETS.iter().find(|(word, _)| self.is(word) && !self.is_card()).map(|&(_, preset)| preset)
    }

    /// Returns whether NCCL cannot use NVLS here, whatever it is told. It never does on two ranks.
    pub fn lacks_nvls(&self) -> bool {
        self.gpus <= 2 || BEFORE_NVLS.iter().any(|model| self.is(model))
    }

    /// Refuses GPUs on several hosts, unless they are one NVLink domain.
    pub fn check_hosts(&self, given: &UserChoices) -> Result<(), Diagnostic> {
        let Some(hosts) = self.hosts.filter(|&hosts| hosts > 1) else { return Ok(()) };
        let user_chose_nvl72 = model(self.name).is_none() && given.preset.as_deref() == Some(NVL72);
        let is_nvl72 = self.is("GB200") || self.is("GB300") || self.is_unnamed_nvl72() || user_chose_nvl72;
        if self.is_one_domain.unwrap_or(is_nvl72 && hosts <= NVL72_HOSTS) {
            return Ok(());
        }
        let mut cause = format!("the {} ranks are on {hosts} hosts", self.gpus);
        if self.is_one_domain == Some(false) {
            cause += ", and the log shows that NCCL used the network between them";
        } else if is_nvl72 {
            cause += &format!(", and one NVL72 has {NVL72_HOSTS}, so they used a network");
        } else {
            cause += ", so they used a network: several hosts are one pod only in an NVL72";
        }
        if let Some(preset) = self.preset_by_name()
            && let Some(capacity) = capacity(preset).filter(|&capacity| capacity < self.gpus)
        {
            cause += &format!(". They are more than the {capacity} of one {preset}");
        }
        let remedy = "only one pod is modelled; measure within one host, or within one NVL72";
        Err(refusal(self.line, cause, remedy))
    }

    /// Returns the pod to simulate. A guess adds to `warnings`.
    pub fn pod(&self, given: &UserChoices, warnings: &mut Vec<String>) -> Result<PodChoice, Diagnostic> {
        self.check_hosts(given)?;
        let simulated = self.name.strip_prefix(SIMULATED);
        let pod = match simulated {
            _ if given.has_pod => PodChoice::Scenario,
            Some(name) => self.simulated_pod(name)?,
            None => PodChoice::Preset(self.preset(warnings)?),
        };
        let preset = match pod {
            PodChoice::Preset(preset) => Some(preset),
            _ => given.preset.as_deref().filter(|_| !given.resizes_preset),
        };
        let remedy = "only one pod is modelled; give measurements within one";
        if let Some(preset) = preset.filter(|_| simulated.is_none())
            && let Some(capacity) = capacity(preset).filter(|&capacity| capacity < self.gpus)
        {
            let cause = format!("the {} ranks are more than the {capacity} of one {preset}", self.gpus);
            return Err(refusal(self.line, cause, remedy));
        }
        if self.gpus > MAX_ACCELERATORS {
            let cause = format!("the {} ranks are more than the {MAX_ACCELERATORS} that a pod can have", self.gpus);
            return Err(refusal(self.line, cause, remedy));
        }
        Ok(pod)
    }

    fn simulated_pod(&self, name: &str) -> Result<PodChoice, Diagnostic> {
        if let Some(preset) = presets().find(|preset| preset.key() == "pod.preset" && preset.name() == name) {
            return Ok(PodChoice::Preset(preset.name()));
        }
        fabrics().find(|&fabric| fabric == name).map(PodChoice::Fabric).ok_or_else(|| self.no_preset())
    }

    fn preset(&self, warnings: &mut Vec<String>) -> Result<&'static str, Diagnostic> {
        let Self { name, gpus, .. } = *self;
        if let Some(preset) = self.preset_by_name() {
            return Ok(preset);
        }
        if self.is_unnamed_nvl72() {
            warnings.push(format!("the GPUs are not named; {gpus} of them are taken for a GB200 NVL72"));
            return Ok(NVL72);
        }
        if let Some((_, presets)) = WIRINGS.iter().find(|(word, _)| self.is(word) && !self.is_card()) {
            let cause =
                format!("{gpus} x {name} can be wired in several ways, and the file does not say how they were");
            let choices = Vec::from_iter(presets.iter().map(|preset| format!("`--set pod.preset={preset}`")));
            let remedy = format!("give {}, or describe the pod with --scenario", choices.join(" or "));
            return Err(refusal(self.line, cause, remedy));
        }
        Err(self.no_preset())
    }

    fn no_preset(&self) -> Diagnostic {
        let cause = match self.name {
            "" => "the file does not name its GPUs, so no preset can be chosen".into(),
            name => format!("there is no preset for the system {name:?}"),
        };
        let remedy = "name one of `flitwise presets` with `--set pod.preset=NAME`, or describe the pod with --scenario";
        refusal(self.line, cause, remedy)
    }
}
