//! The call chains in the text of `script`.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub address: u64,
    /// Without its offset.
    pub function: String,
    /// The path, or `inlined`.
    pub object: String,
    /// With `-F +srcline`.
    pub line: Option<String>,
}

/// From the leaf outward.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stack(pub Vec<Frame>);

impl Stack {
    /// Whether it has frames whose names contain `parts`, in that order from the leaf.
    pub fn has(&self, parts: &[&str]) -> bool {
        let mut frames = self.0.iter();
        parts
            .iter()
            .all(|part| frames.any(|frame| frame.function.contains(part)))
    }

    /// Whether it reaches the program's own `main`, which the C library's `__libc_start_main` is
    /// not.
    pub fn reaches_main(&self) -> bool {
        self.0.iter().any(|frame| frame.function == "main")
    }
}

pub fn parse(script: &str) -> Vec<Stack> {
    let mut stacks: Vec<Stack> = Vec::new();
    for line in script.lines().filter(|line| !line.is_empty()) {
        match (stacks.last_mut(), line.strip_prefix('\t').and_then(frame)) {
            (Some(stack), Some(frame)) => stack.0.push(frame),
            (Some(Stack(frames)), None) if line.starts_with("  ") => {
                if let Some(frame) = frames.last_mut() {
                    frame.line = Some(line.trim().into());
                }
            }
            _ => stacks.push(Stack::default()),
        }
    }
    stacks
}

fn frame(line: &str) -> Option<Frame> {
    let (address, rest) = line.trim().split_once(' ')?;
    let without_deleted = rest.trim_end_matches(" (deleted))");
    let (symbol, object) = without_deleted.rsplit_once(" (").unwrap_or((rest, ""));
    let function = symbol.rsplit_once("+0x").map_or(symbol, |(name, _)| name);
    Some(Frame {
        address: u64::from_str_radix(address, 16).ok()?,
        function: function.into(),
        object: object.trim_end_matches(')').into(),
        line: None,
    })
}
