//! Parses the files that describe code: ELF, DWARF, kallsyms, boot images, kcore, BTF and JIT maps.
