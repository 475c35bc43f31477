# Runs the vendor compiler in COMPILE, and saves its account of the kernels' registers as REPORT.
# A kernel that spills, or keeps an array in memory, is a warning, or with STRICT an error.

execute_process(COMMAND ${COMPILE} RESULT_VARIABLE result OUTPUT_VARIABLE text ERROR_VARIABLE text)
if(NOT result EQUAL 0)
  message(FATAL_ERROR "${text}")
endif()

# How ptxas and LLVM's AMD back end say it.
set(nvidia "[0-9]+ bytes (stack frame|spill stores|spill loads)")
set(amd "(ScratchSize .bytes/lane.|[SV]GPRs Spill): [0-9]+")
string(REGEX MATCHALL "${nvidia}|${amd}" figures "${text}")
set(spills ${figures})
list(FILTER spills INCLUDE REGEX "[1-9]")

set(severity WARNING)
if(STRICT)
  set(severity FATAL_ERROR)
endif()
if(NOT figures)
  message(${severity} "The compiler did not report on registers:\n${text}")
elseif(spills)
  message(${severity} "A kernel spills registers (${spills}):\n${text}")
endif()
file(WRITE ${REPORT} "${text}")
