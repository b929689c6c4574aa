//! Runs bindgen over the PJRT header.

use std::fs;
use std::path::Path;

use crate::error::Result;

/// All that the header needs from the C library. Many installations of libclang
/// come without the standard headers, so they are never looked for.
const PRELUDE: &str = "
#pragma once
#define bool _Bool
#define offsetof __builtin_offsetof
typedef __SIZE_TYPE__ size_t;
typedef __INTPTR_TYPE__ intptr_t;
typedef __UINTPTR_TYPE__ uintptr_t;
typedef __INT32_TYPE__ int32_t;
typedef __INT64_TYPE__ int64_t;
typedef __UINT8_TYPE__ uint8_t;
typedef __UINT32_TYPE__ uint32_t;
typedef __UINT64_TYPE__ uint64_t;
";

pub fn generate(header: &Path, out: &Path) -> Result<()> {
    fs::write(out.join("prelude.h"), PRELUDE)?;
    for name in ["assert.h", "stdbool.h", "stddef.h", "stdint.h"] {
        fs::write(out.join(name), "#include <prelude.h>\n")?;
    }
    bindgen::builder()
        .header(header.to_string_lossy())
        .detect_include_paths(false)
        .clang_args(["-std=c11", "-nostdinc", "-isystem", &out.to_string_lossy()])
        .allowlist_item("PJRT_.*")
        .prepend_enum_name(false)
        .derive_default(true)
        .generate_comments(false)
        .generate()
        .map_err(|error| format!("cannot read {}: {error}", header.display()))?
        .write_to_file(out.join("pjrt.rs"))?;
    Ok(())
}
