//! Sets `cfg(io_uring)` on the targets that the io-uring crate has bindings for. Cargo.toml lists the same ones.

fn main() {
    let target = |key: &str| std::env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    let architectures = ["x86_64", "aarch64", "riscv64", "loongarch64", "powerpc64"];
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(io_uring)");
    if target("OS") == "linux" && architectures.contains(&&*target("ARCH")) {
        println!("cargo::rustc-cfg=io_uring");
    }
}
