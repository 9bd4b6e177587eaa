/* Whatever is in the namespace steptare: functions, data, type information and virtual tables. */
{
  global:
    _ZN8steptare*;
    _ZNK8steptare*;
    _ZN[RO]8steptare*;
    _ZNK[RO]8steptare*;
    _ZZN8steptare*;
    _ZZNK8steptare*;
    _ZGV*N8steptare*;
    _ZT[HISTVW]N8steptare*;
    _ZT[hv]*N8steptare*;
  local:
    *;
};
