// nvidia-smi's two CSV queries.
#include <sstream>

#include "machine.h"

using namespace stand_in;

static std::string value_of(const std::string& column, int board, int pid) {
  if (column == "index") return std::to_string(board);
  if (column == "uuid" || column == "gpu_uuid") return uuid_of(board);
  if (column == "name") return name_of(board);
  if (column == "pid") return std::to_string(pid);
  if (column == "compute_cap") return std::to_string(setting("arch") / 10) + "." + std::to_string(setting("arch") % 10);
  if (column == "driver_version") return setting("cuda") < 13000 ? "570.1" : "580.1";
  if (column == "compute_mode") return setting("exclusive") ? "Exclusive_Process" : "Default";
  printf("Field \"%s\" is not a valid field to query.\n", column.c_str());
  exit(2);
}

static void print_row(const std::string& columns, int board, int pid) {
  std::istringstream names(columns);
  std::string row;
  for (std::string name; std::getline(names, name, ',');) row += (row.empty() ? "" : ", ") + value_of(name, board, pid);
  puts(row.c_str());
}

int main(int count, char** arguments) {
  const std::string query = count > 1 ? arguments[1] : "";
  const std::string columns = query.substr(query.find('=') + 1);
  for (int board = 0; board < setting("gpus"); ++board) {
    if (query.starts_with("--query-gpu=")) {
      print_row(columns, board, 0);
    } else if (query.starts_with("--query-compute-apps=")) {
      for (const Tenant& tenant : tenants_of(board)) print_row(columns, board, tenant.pid);
    } else {
      return 2;
    }
  }
}
