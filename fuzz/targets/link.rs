//! Fuzzes a monitor and a link partner with flits and frames that have correct CRCs. The first byte chooses the layer.
#![no_main]

use flitwise::verify::{Monitor, Partner, Side, seal};
use flitwise_fuzz::{layer, show};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&choice, mut bytes)) = bytes.split_first() else { return };
    let name = layer(choice);
    let setup = flitwise_fuzz::setup(choice);
    let mut monitor = Monitor::new(name, &setup).unwrap();
    let mut partner = Partner::new(name, 2, &setup).ok();
    while let Some(&[flags, given]) = bytes.split_off(..2) {
        let mut unit = bytes.split_off(..bytes.len().min(4 * usize::from(given))).unwrap_or_default().to_vec();
        let len = match name {
            "ualink-tl" => 64,
            "ualink-dl" => 640,
            "ualink-128g" => 256,
            "rs544" => 680,
            "nvlink" => unit.len().max(1).next_multiple_of(16),
            _ if unit.len() == 8 => 8,
            _ => unit.len().max(72),
        };
        unit.resize(len, 0);
        _ = seal(name, &mut unit);
        let side = if flags & 1 == 0 { Side::Near } else { Side::Far };
        let bits = if len == 64 { flags >> 1 & 3 } else { 0 };
        show(monitor.observe(side, &unit, bits).map(|seen| seen.to_json_line()));
        if let Some(partner) = &mut partner {
            _ = partner.receive(&unit, bits);
            _ = partner.tick();
            _ = partner.tick();
        }
    }
});
