//! Events as `evlist` and the header show them.

use base::text::printable;
use perfdata::{AttrFlags, Event, EventAttr};

fn names<'a>(set: impl Iterator<Item = &'a str>) -> String {
    set.collect::<Vec<_>>().join("|")
}

/// The fields that are not zero, in the order of the structure. `size` is the size that the recording gives it.
pub fn attr_fields(attr: &EventAttr, size: usize) -> Vec<(String, String)> {
    let decimal = |name: &str, value: u64| {
        (
            name.to_owned(),
            if value == 0 {
                String::new()
            } else {
                value.to_string()
            },
        )
    };
    let hex = |name: &str, value: u64| {
        (
            name.to_owned(),
            if value == 0 {
                String::new()
            } else {
                format!("{value:#x}")
            },
        )
    };
    let flags = |wanted: AttrFlags| {
        (attr.flags & wanted)
            .iter_names()
            .map(|(name, _)| decimal(&name.to_lowercase(), 1))
    };
    let before_precision = AttrFlags::from_bits_truncate(AttrFlags::MMAP_DATA.bits() - 1);
    let mut fields = vec![
        decimal("type", attr.kind.into()),
        decimal("size", size as u64),
        hex("config", attr.config),
        decimal("{ sample_period, sample_freq }", attr.sample_period),
        (
            "sample_type".into(),
            names(attr.sample_type.iter_names().map(|(name, _)| name)),
        ),
        (
            "read_format".into(),
            names(attr.read_format.iter_names().map(|(name, _)| name)),
        ),
    ];
    fields.extend(
        flags(before_precision)
            .chain([decimal("precise_ip", attr.precise_ip.into())])
            .chain(flags(!before_precision)),
    );
    fields.extend([
        decimal(
            "{ wakeup_events, wakeup_watermark }",
            attr.wakeup_events.into(),
        ),
        decimal("bp_type", attr.bp_type.into()),
        hex("{ bp_addr, config1 }", attr.config1),
        hex("{ bp_len, config2 }", attr.config2),
        (
            "branch_sample_type".into(),
            names(attr.branch_sample_type.iter_names().map(|(name, _)| name)),
        ),
        hex("sample_regs_user", attr.sample_regs_user),
        decimal("sample_stack_user", attr.sample_stack_user.into()),
        decimal("clockid", attr.clockid as u32 as u64),
        hex("sample_regs_intr", attr.sample_regs_intr),
        decimal("aux_watermark", attr.aux_watermark.into()),
        decimal("sample_max_stack", attr.sample_max_stack.into()),
        decimal("aux_sample_size", attr.aux_sample_size.into()),
        decimal("sig_data", attr.sig_data),
        hex("config3", attr.config3),
    ]);
    fields.retain(|(_, value)| !value.is_empty());
    fields
}

/// `NAME{a,b}` for the leader of a group, given with the events that follow it.
pub fn group(events: &[Event]) -> Option<String> {
    let (name, size) = events.first()?.group.as_ref()?;
    let members: Vec<_> = events
        .iter()
        .take(*size)
        .map(|event| printable(&event.name))
        .collect();
    Some(format!(
        "{}{{{}}}",
        printable(if name == "{anon_group}" { b"" } else { name }),
        members.join(",")
    ))
}
