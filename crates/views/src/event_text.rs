//! Events as `evlist` and the header show them.

use std::borrow::Cow;

use base::text::printable;
use perfdata::{AttrFlags, Event, EventAttr};

/// Names with their values. What is zero or empty is left out.
#[derive(Default)]
struct FieldList(Vec<(String, String)>);

impl FieldList {
    fn decimal(&mut self, name: &str, value: impl Into<u64>) {
        let value = value.into();
        if value != 0 {
            self.0.push((name.into(), value.to_string()));
        }
    }

    fn hex(&mut self, name: &str, value: u64) {
        if value != 0 {
            self.0.push((name.into(), format!("{value:#x}")));
        }
    }

    /// One field, whose value lists the bits that are set.
    fn bit_set<T>(&mut self, name: &str, bits: impl Iterator<Item = (&'static str, T)>) {
        let names: Vec<&str> = bits.map(|(name, _)| name).collect();
        if !names.is_empty() {
            self.0.push((name.into(), names.join("|")));
        }
    }

    /// A field for each flag that is set.
    fn flags(&mut self, flags: AttrFlags) {
        for (name, _) in flags.iter_names() {
            self.decimal(&name.to_lowercase(), 1u64);
        }
    }
}

/// The name and value of each field that is not zero, in the order of the kernel's structure.
/// `size` is the size that the recording gives that structure.
pub fn attr_fields(attr: &EventAttr, size: usize) -> Vec<(String, String)> {
    let before_precision = AttrFlags::from_bits_truncate(AttrFlags::MMAP_DATA.bits() - 1);

    let mut list = FieldList::default();
    list.decimal("type", attr.kind);
    list.decimal("size", size as u64);
    list.hex("config", attr.config);
    list.decimal("{ sample_period, sample_freq }", attr.sample_period);
    list.bit_set("sample_type", attr.sample_type.iter_names());
    list.bit_set("read_format", attr.read_format.iter_names());
    list.flags(attr.flags & before_precision);
    list.decimal("precise_ip", attr.precise_ip);
    list.flags(attr.flags - before_precision);
    list.decimal("{ wakeup_events, wakeup_watermark }", attr.wakeup_events);
    list.decimal("bp_type", attr.bp_type);
    list.hex("{ bp_addr, config1 }", attr.config1);
    list.hex("{ bp_len, config2 }", attr.config2);
    list.bit_set("branch_sample_type", attr.branch_sample_type.iter_names());
    list.hex("sample_regs_user", attr.sample_regs_user);
    list.decimal("sample_stack_user", attr.sample_stack_user);
    list.decimal("clockid", attr.clockid as u32);
    list.hex("sample_regs_intr", attr.sample_regs_intr);
    list.decimal("aux_watermark", attr.aux_watermark);
    list.decimal("sample_max_stack", attr.sample_max_stack);
    list.decimal("aux_sample_size", attr.aux_sample_size);
    list.decimal("sig_data", attr.sig_data);
    list.hex("config3", attr.config3);
    list.0
}

/// `None` for a group that the user gave no name.
pub(crate) fn group_name(recorded: &[u8]) -> Option<Cow<'_, str>> {
    match recorded {
        b"" | b"{anon_group}" => None,
        name => Some(printable(name)),
    }
}

/// `NAME{a,b}` for the leader of a group, given with the events that follow it.
pub fn group(events: &[Event]) -> Option<String> {
    let (name, size) = events.first()?.group.as_ref()?;
    let members: Vec<_> = events
        .iter()
        .take(*size)
        .map(|event| printable(&event.name))
        .collect();
    let name = group_name(name).unwrap_or_default();
    Some(format!("{name}{{{}}}", members.join(",")))
}
