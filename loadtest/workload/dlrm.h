// The shapes of the embedding tables of MLPerf's DLRM-v2, on the multi-hot Criteo data. These are
// constants, so any thread may read them.

#pragma once

#include <array>
#include <cstdint>

namespace hotrow::loadtest {

struct DlrmTable {
  uint64_t rows;
  uint32_t bag;  // Ids per sample.
};

inline constexpr uint32_t kDlrmDim = 128;

inline constexpr auto kDlrmTables = std::to_array<DlrmTable>({
    {40'000'000, 3},  {39'060, 2},      {17'295, 1},
    {7'424, 2},       {20'265, 6},      {3, 1},
    {7'122, 1},       {1'543, 1},       {63, 1},
    {40'000'000, 7},  {3'067'956, 3},   {405'282, 8},
    {10, 1},          {2'209, 6},       {11'938, 9},
    {155, 5},         {4, 1},           {976, 1},
    {14, 1},          {40'000'000, 12}, {40'000'000, 100},
    {40'000'000, 27}, {590'152, 10},    {12'973, 3},
    {108, 1},         {36, 1},
});

}  // namespace hotrow::loadtest
