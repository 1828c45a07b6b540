"""The programs that stand in front of the compilers, and the toolchain that leads a build to them."""
