from buildmatrix.cli.main import console

console()
